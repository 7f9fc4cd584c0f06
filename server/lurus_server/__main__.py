import sys

from lurus_server import KEEPER_FLAG
from lurus_server.start import keep, serve

if sys.argv[1:2] == [KEEPER_FLAG]:
    keep(sys.argv[2:])
serve(sys.argv[1:])
