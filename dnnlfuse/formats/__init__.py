"""File formats. They only translate: every spelling of an operator ends here."""
