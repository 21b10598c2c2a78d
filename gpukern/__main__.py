from gpukern.cli import main

main(prog_name="gpukern")
