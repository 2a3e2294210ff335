"""Argo CD's Applications and ApplicationSets, translated to releases."""
