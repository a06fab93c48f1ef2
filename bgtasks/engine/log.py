import logging

logger = logging.getLogger("bgtasks")
