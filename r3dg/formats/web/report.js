const { rows } = data;
const video = byId("video"), timeline = byId("timeline"), list = byId("rows");
const duration = rows.reduce((latest, row) => Math.max(latest, row.end), data.duration);
const classes = Object.keys(rows.find((row) => row.probabilities)?.probabilities ?? {});
const limit = rows.reduce((largest, row) => Math.max(largest, Math.abs(row.score)), 3);
const scored = (some) => some.filter((row) => row.score !== null);
const place = (share) => `${100 * share}%`;
const person = (track) => (track === null ? "No face" : `Person ${track + 1}`);
const tone = (row) => (["positive", "negative"].includes(row.label) ? row.label : "");
const value = classes.length ? percent : signed;
let now = 0, current = -1;

function block(start, end, style = {}, properties = {}) {
  const element = make("i", properties);
  Object.assign(element.style, { left: place(start), width: place(end - start), ...style });
  return element;
}

function overall(some) {
  if (!some.length) return "no score";
  if (!classes.length) return `mean ${signed(some.reduce((sum, row) => sum + row.score, 0) / some.length)}`;
  const shares = classes.map((name) => [name, some.filter((row) => row.label === name).length / some.length]);
  return shares.filter(([, share]) => share).sort((a, b) => b[1] - a[1]).slice(0, 3)
    .map(([name, share]) => `${percent(share)} ${name}`).join(", ");
}

function drawTimeline() {
  const lanes = classes.length ? classes : [`+${Math.ceil(limit)}`, "0", `-${Math.ceil(limit)}`];
  byId("lanes").append(...lanes.map((name) => make("span", {}, name)));
  byId("axis").append(...[0, 0.25, 0.5, 0.75, 1].map((share) => make("span", {}, clock(share * duration))));
  timeline.classList.toggle("signed", !classes.length);
  timeline.ariaValueMax = duration;
  for (const row of scored(rows)) {
    const height = classes.length ? 1 / classes.length : Math.abs(row.score) / Math.ceil(limit) / 2;
    const top = classes.length ? classes.indexOf(row.label) * height : 0.5 - (row.score > 0 ? height : 0);
    const style = { top: place(top), height: place(height), opacity: classes.length ? 0.35 + 0.65 * row.score : 1 };
    const className = classes.length ? "positive" : tone(row);
    timeline.append(block(row.start / duration, row.end / duration, style, { className, title: `${row.verdict}: ${row.text}` }));
  }
}

function drawPeople() {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  byId("people").append(line("th", ["Speaker", "Utterances", "Talking", "Overall"]));
  for (const track of new Set(rows.map((row) => row.face_track))) {
    const own = rows.filter((row) => row.face_track === track);
    const name = make("button", { onclick: () => seek(own[0].start), title: "Go to the first utterance" }, person(track));
    const talking = own.reduce((sum, row) => sum + row.end - row.start, 0);
    byId("people").append(line("td", [name, String(own.length), clock(talking), overall(scored(own))]));
  }
  byId("people-card").hidden = !rows.length;
}

function facts(row) {
  const terms = row.flags.map((flag) => [flag.replaceAll("_", " "), data.flags[flag]]);
  terms.push(["face seen", percent(row.face_coverage)]);
  if (row.probabilities) terms.push(["probabilities", classes.map((c) => `${c} ${percent(row.probabilities[c])}`).join(", ")]);
  for (const [name, score] of Object.entries(row.details?.without ?? {})) terms.push([`without ${name}`, value(score)]);
  const selections = Object.entries(row.details?.windows ?? {});
  for (const [name, spans] of selections) {
    const share = (time) => (time - row.start) / (row.end - row.start);
    const title = spans.map(([start, end]) => `${start.toFixed(1)} to ${end.toFixed(1)} s`).join(", ");
    const blocks = spans.map(([start, end]) => block(share(start), share(end), { opacity: Math.min(0.35, 3 / spans.length) }));
    terms.push([`${name} selections`, make("div", { className: "strip", title, role: "img", ariaLabel: title }, ...blocks)]);
  }
  const note = "Selections are the stretches of this utterance that the model kept. They do not explain its score.";
  return [
    make("dl", {}, ...terms.flatMap(([term, fact]) => [make("dt", {}, term), make("dd", {}, fact)])),
    selections.length ? make("small", {}, note) : "",
  ];
}

function drawTranscript() {
  for (const row of rows) {
    const flags = row.flags.length ? ` · ⚑ ${counted(row.flags.length, "flag")}` : "";
    const details = make("details", { onclick: (event) => event.stopPropagation() }, make("summary", {}, person(row.face_track) + flags));
    details.addEventListener("toggle", () => details.append(...facts(row)), { once: true });
    list.append(make("li", { onclick: () => seek(row.start) },
      make("button", { className: "time", ariaLabel: `Go to ${clock(row.start)}` }, clock(row.start)),
      make("span", { className: "text", dir: "auto" }, row.text),
      make("span", { className: `verdict ${tone(row)}` }, row.verdict),
      details));
  }
}

function outlineFace(row) {
  const face = byId("face"), frames = row && now <= row.end + 0.2 ? row.face_frames : [];
  const nearest = frames.reduce((a, b) => (Math.abs(b[0] - now) < Math.abs(a[0] - now) ? b : a), frames[0]);
  face.hidden = !(nearest?.[1] && video.videoWidth);
  if (face.hidden) return;
  const [x, y, width, height] = nearest[1], [pictureWidth, pictureHeight] = data.size;
  const scale = Math.min(video.clientWidth / pictureWidth, video.clientHeight / pictureHeight);
  Object.assign(face.style, {
    left: `${(video.clientWidth - pictureWidth * scale) / 2 + x * scale}px`,
    top: `${(video.clientHeight - pictureHeight * scale) / 2 + y * scale}px`,
    width: `${width * scale}px`,
    height: `${height * scale}px`,
  });
  face.replaceChildren(make("span", {}, person(row.face_track)));
}

function show(time) {
  now = time;
  const index = rows.findLastIndex((row) => row.start <= time + 0.01);
  if (index !== current) {
    list.children[current]?.removeAttribute("aria-current");
    const item = list.children[current = index];
    item?.setAttribute("aria-current", "true");
    const top = item?.offsetTop - list.scrollTop;
    if (byId("follow").checked && (top < 0 || top + item?.offsetHeight > list.clientHeight)) {
      list.scrollTop = item.offsetTop - list.clientHeight / 3;
    }
  }
  byId("playhead").style.left = place(time / duration);
  timeline.ariaValueNow = time.toFixed(1);
  timeline.ariaValueText = `${clock(time)} ${rows[index]?.verdict ?? ""}`;
  outlineFace(rows[index]);
}

function seek(time) {
  if (!video.error) video.currentTime = time;
  show(time);
}

function whilePlaying() {
  show(video.currentTime);
  if (!video.paused) requestAnimationFrame(whilePlaying);
}

function explain(problem) {
  Object.assign(byId("problem"), { hidden: false, textContent: `${problem} The timeline and transcript still work.` });
}

timeline.onclick = (event) => {
  const { left, width } = timeline.getBoundingClientRect();
  seek(((event.clientX - left) / width) * duration);
};
timeline.onkeydown = (event) => {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, End: Infinity, Home: -Infinity }[event.key];
  if (step && rows.length) seek(rows[Math.min(Math.max(current + step, 0), rows.length - 1)].start);
  else if (event.key === " " && !video.error) video.paused ? video.play() : video.pause();
  else return;
  event.preventDefault();
};
video.onplay = whilePlaying;
video.onseeked = () => show(video.currentTime);
video.onloadedmetadata = () => {
  if (data.size && !video.videoWidth) explain("This browser plays the sound, but not this kind of picture.");
  show(now);
};
video.onerror = () => {
  byId("screen").hidden = true;
  explain(`The video cannot be shown: either it is no longer at ${decodeURIComponent(data.source)}, or this browser cannot play its format.`);
};
window.onresize = () => show(now);

byId("summary").textContent = [clock(data.duration), counted(rows.length, "utterance"), overall(scored(rows)), ...data.notes].join(" · ");
drawTimeline();
drawPeople();
drawTranscript();
video.src = data.source;
show(0);
