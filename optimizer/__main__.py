from optimizer.engine.cli import main

main()
