from arrayctl.cli.main import main

main()
