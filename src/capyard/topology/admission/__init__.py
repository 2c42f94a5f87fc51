"""Admission of ClusterClasses, and of the Clusters that use them.

These rules read other objects, and run users' templates and rules in a sandbox. `webhooks` adds them to those of
`capyard.api.admission`, and `reviews` puts them together for one write.
"""
