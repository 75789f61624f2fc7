from layerwatch.cli.app import main

main()
