from r3dg.cli import main

main(prog_name="r3dg-pipeline")
