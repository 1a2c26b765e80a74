from regfit.cli import main

main()
