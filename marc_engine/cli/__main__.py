from marc_engine.cli import main

main()
