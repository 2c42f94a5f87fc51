"""`capyard upgrade`."""

from cyclopts import App

from capyard.cli import providers, upgrade_cluster

app = App(name="upgrade", help="Upgrade a cluster or a provider.")
app.command(upgrade_cluster.cluster)
app.command(providers.upgrade, name="provider")
