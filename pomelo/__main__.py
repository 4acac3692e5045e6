from pomelo.cli.main import main

main()
