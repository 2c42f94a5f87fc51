"""`capyard upgrade`."""

from cyclopts import App

app = App(name="upgrade", help="Upgrade a cluster or a provider.")
app.command("capyard.cli.upgrade_cluster:cluster", name="cluster")
app.command("capyard.cli.providers:upgrade", name="provider")
