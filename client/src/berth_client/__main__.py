from berth_client.cli import main

main()
