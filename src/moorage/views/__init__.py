"""Results as people and scripts read them: tables, JSON and pages."""
