"""Tests of ottla's own parts."""
