from tidebook.app.cli.main import main

main()
