"""From a snapshot of the sources, and facts about a cluster, to a manifest. Nothing here fetches."""
