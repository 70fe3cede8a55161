from evinterp.cli import main

main()
