"""`capyard describe`."""

from cyclopts import App

from capyard.cli.flags import AllNamespaces, Namespace, Output, Selector
from capyard.cli.fleet import nothing_in, selection_of
from capyard.cli.target import DEFAULT_TARGET, Target
from capyard.cli.text import print_data, say, warner

app = App(name="describe", help="Show a cluster's root cause, what to do about it, and its tree.")


@app.command(alias="clusters")
async def cluster(
    *names: str,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = None,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Show a Cluster's health, the root cause of any trouble and what to do, and then its parts as a tree.

    Parameters
    ----------
    names
        The Clusters' names. By default, all that the flags select.
    """
    from capyard.kube.client import Client
    from capyard.query.tree import describe

    config = target.resolve()
    selection = selection_of(config, names, namespace, all_namespaces, selector)
    async with Client(config, on_warning=warner()) as client:
        found = await describe(client, selection)
    if output:
        is_one = len(names) == 1 and not (all_namespaces or selector)
        print_data(found[0].as_data() if is_one else {"clusters": [each.as_data() for each in found]}, output)
    elif found:
        from capyard.cli.tree import print_descriptions

        print_descriptions(found)
    else:
        say(nothing_in(selection, "cluster"))
