"""TRANSITIONAL"""

from pomelo.fleet.control import evict as evict
