from gpubound.cli import main

main(prog_name="gpubound")
