"""From the columns of a table to a fitted model, as a careful practitioner would go about it."""
