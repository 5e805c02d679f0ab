"""The yardstick for default settings: small problems of the kinds that users bring, each with a known best policy.

`common.Problem` describes what they share.
"""

from .commerce import Adverts, Kiosk, Offers, Pricing
from .operations import Boat, Freight, Mill, Servers
from .processes import Chlorine, Irrigation, Kiln, Startup
from .utilities import Aquifer, Battery, Heating, Leaks

PROBLEMS = {
    "leaks": Leaks,
    "offers": Offers,
    "kiosk": Kiosk,
    "pricing": Pricing,
    "startup": Startup,
    "kiln": Kiln,
    "boat": Boat,
    "irrigation": Irrigation,
    "battery": Battery,
    "freight": Freight,
    "chlorine": Chlorine,
    "adverts": Adverts,
    "heating": Heating,
    "aquifer": Aquifer,
    "mill": Mill,
    "servers": Servers,
}
