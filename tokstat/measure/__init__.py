"""Joins the stages: from decoded records to their token counts and a summary."""
