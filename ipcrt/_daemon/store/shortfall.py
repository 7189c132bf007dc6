from ipcrt._daemon.store.checks import check as check
from ipcrt._daemon.store.checks import open_whole as open_whole
