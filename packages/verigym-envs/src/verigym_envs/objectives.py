"""An objective as a property to check."""

from dataclasses import replace


def as_sought(objective: str) -> str:
    """`objective`, whose threshold gets the direction that meets it if it states none.

    Without a direction, `check` would ask whether all policies meet it, and return the worst.

    Example:
        >>> as_sought('P<=0.1 [F "bad"]')
        'Pmin<=0.1 [F "bad"]'
    """
    from verigym_core.environments.objective import direction_of, single_query
    from verigym_core.logic.printing import to_text

    query = single_query(objective)
    if query.threshold is None or query.direction is not None:
        return objective
    return to_text(replace(query, direction=direction_of(query)))
