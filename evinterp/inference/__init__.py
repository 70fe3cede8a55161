"""Generators that run the networks over recordings of any length in bounded memory."""
