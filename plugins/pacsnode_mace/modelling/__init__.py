"""The paper's comparison of risk models on a cohort."""
