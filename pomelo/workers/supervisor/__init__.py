"""The supervisor starts a node's processes and restarts what dies.

__main__    its command line, and taking over the home
supervisor  its life: start, the periodic checks, restart and shutdown
operations  what callers can ask over its socket
children    the node's processes
listeners   their listening sockets, which it holds so that callers wait out a restart
home_files  the files that it keeps in POM_HOME
vault       callers' secrets, in memory
standby     the process that replaces it if it is killed
anchor      the host's parent, which holds on to what a dead host leaves
"""
