from coppice.cli.main import main

main()
