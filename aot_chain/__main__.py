from aot_chain.cli.app import main

main()
