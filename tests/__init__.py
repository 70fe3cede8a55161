import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # test processes share the cores, so none may spin
