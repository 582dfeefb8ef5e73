/* Preloaded, this makes a process see an older x86 processor, so that every library picks that one's kernels.
 * ONNX Runtime has no setting for it. Linux traps each CPUID instruction, and the handler answers without the
 * features above LEVEL: 2 keeps AVX-512 without VNNI or bfloat16, 1 keeps AVX2, and 0 keeps AVX. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AVX512 (bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL)

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    if (*(unsigned short *)registers[REG_RIP] != 0xA20F) { /* no CPUID, but a real crash */
        signal(SIGSEGV, SIG_DFL);
        return;
    }
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 1 && LEVEL < 1) c &= ~(bit_FMA | bit_F16C);
    if (leaf == 7 && part == 0) c = d = 0, b &= ~((LEVEL < 2 ? AVX512 : 0) | (LEVEL < 1 ? bit_AVX2 : 0));
    if (leaf == 7 && part > 0) a = b = c = d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) {
        perror("This processor or kernel cannot trap CPUID");
        exit(1);
    }
}
