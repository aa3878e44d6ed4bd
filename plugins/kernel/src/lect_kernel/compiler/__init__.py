"""From a program to a plan of kernels, for any device.

lowering -> fusion -> stages -> grouping -> a backend's schedule -> planning -> executable
"""
