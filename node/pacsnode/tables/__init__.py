"""The tables that people give: clinical values, outcomes, matrices and accession lists."""
