from antivenom.cli import app

app(prog_name="antivenom")
