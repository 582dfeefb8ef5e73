import click, logging
from r3dg.cli import learn
@click.group()
def main():
    logging.basicConfig(format="%(asctime)s %(message)s"); logging.getLogger("r3dg").setLevel("INFO")
main.add_command(learn.train)
