from skscene.cli import main

main()
