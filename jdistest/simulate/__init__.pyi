from .devices import connect as connect
from .results import Results as Results
from .runner import run as run
from .store import load as load
from .store import load_replicates as load_replicates
from .study import Study as Study
from .study import read_config as read_config
