from ipcrt._cli import main

main()
