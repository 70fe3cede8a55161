"""Finds how a video and an event recording lie in time and space, from what they show.

The log difference of two frames should match the signed sum of the events between them. Everything
here searches for, or climbs, that correlation. No torch.
"""
