"""From trees back to text: a node alone (`showing`), an edit (`splicing`), or `functions`."""
