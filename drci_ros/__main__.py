from drci_ros.cli.main import main

main(prog_name="drci")
