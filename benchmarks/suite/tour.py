"""A task: plan a coach tour of European capitals.

The check has a map, which the prompt does not show. The map is model-written. It counts the Channel
Tunnel and the Øresund Bridge as borders.
"""

import unicodedata
from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Plan a coach tour of European capitals with the given number of stops, beginning in the start "
    "country. Each country must border the one before. Visit no country twice, and none to avoid."
)
# Each line is "country: capital: neighbours", with "/" between alternative names. Each border is
# listed under only one of its two countries.
MAP = """
Albania: Tirana: Greece, Kosovo, Montenegro, North Macedonia
Andorra: Andorra la Vella: France, Spain
Armenia: Yerevan: Azerbaijan, Georgia, Turkey
Austria: Vienna/Wien: Czechia, Germany, Hungary, Italy, Liechtenstein, Slovakia, Slovenia
Azerbaijan: Baku: Georgia, Russia, Turkey
Belarus: Minsk: Latvia, Lithuania, Poland, Russia, Ukraine
Belgium: Brussels/Bruxelles: France, Germany, Luxembourg, Netherlands
Bosnia and Herzegovina/Bosnia/Bosnia-Herzegovina: Sarajevo: Croatia, Montenegro, Serbia
Bulgaria: Sofia: Greece, North Macedonia, Romania, Serbia, Turkey
Croatia: Zagreb: Hungary, Montenegro, Serbia, Slovenia
Cyprus: Nicosia:
Czechia/Czech Republic: Prague/Praha: Germany, Poland, Slovakia
Denmark: Copenhagen: Germany, Sweden
Estonia: Tallinn: Latvia, Russia
Finland: Helsinki: Norway, Russia, Sweden
France: Paris: Germany, Italy, Luxembourg, Monaco, Spain, Switzerland, United Kingdom
Georgia: Tbilisi: Russia, Turkey
Germany: Berlin: Luxembourg, Netherlands, Poland, Switzerland
Greece: Athens: North Macedonia, Turkey
Hungary: Budapest: Romania, Serbia, Slovakia, Slovenia, Ukraine
Iceland: Reykjavik:
Ireland: Dublin: United Kingdom
Italy: Rome/Roma: San Marino, Slovenia, Switzerland, Vatican City
Kosovo: Pristina/Prishtina: Montenegro, North Macedonia, Serbia
Latvia: Riga: Lithuania, Russia
Liechtenstein: Vaduz: Switzerland
Lithuania: Vilnius: Poland, Russia
Luxembourg: Luxembourg/Luxembourg City:
Malta: Valletta:
Moldova: Chisinau: Romania, Ukraine
Monaco: Monaco/Monaco City/Monaco-Ville:
Montenegro: Podgorica: Serbia
Netherlands/Holland: Amsterdam:
North Macedonia/Macedonia: Skopje: Serbia
Norway: Oslo: Russia, Sweden
Poland: Warsaw/Warszawa: Russia, Slovakia, Ukraine
Portugal: Lisbon/Lisboa: Spain
Romania: Bucharest: Serbia, Ukraine
Russia: Moscow: Ukraine
San Marino: San Marino/City of San Marino:
Serbia: Belgrade:
Slovakia: Bratislava: Ukraine
Slovenia: Ljubljana:
Spain: Madrid:
Sweden: Stockholm:
Switzerland: Bern/Berne: Austria
Turkey/Turkiye: Ankara:
Ukraine: Kyiv/Kiev:
United Kingdom/UK/Britain/Great Britain/England: London:
Vatican City/Vatican: Vatican City/Vatican:
"""
# The countries that a request may start in or avoid.
ON_REQUEST = (
    "Austria Belgium Bulgaria Croatia Denmark France Germany Greece Hungary Italy Lithuania "
    "Netherlands Poland Portugal Romania Serbia Slovakia Slovenia Spain Switzerland"
).split()


class Trip(BaseModel):
    start: str
    stops: int
    avoid: list[str]


class Stop(BaseModel):
    country: str
    capital: str


def _plain(name: str) -> str:
    """Return a name in lower case, without accents or a leading "the"."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return letters.strip().lower().removeprefix("the ")


COUNTRIES: dict[str, str] = {}
CAPITALS: dict[str, list[str]] = {}
BORDERS: set[frozenset[str]] = set()
for row in MAP.strip().splitlines():
    names, capitals, neighbours = row.split(":")
    usual = names.split("/")[0]
    COUNTRIES |= {_plain(name): usual for name in names.split("/")}
    CAPITALS[usual] = [_plain(name) for name in capitals.split("/")]
    BORDERS |= {frozenset((usual, other.strip())) for other in neighbours.split(",") if other}


def check(steps: list[Stop], trip: Trip) -> str | None:
    stop = steps[-1]
    if len(steps) > trip.stops:
        return f"the tour has only {trip.stops} stops"
    if _plain(stop.country) not in COUNTRIES:
        return f"{stop.country} is not a European country"
    *visited, country = [COUNTRIES[_plain(step.country)] for step in steps]
    if not visited and country != trip.start:
        return f"the tour begins in {trip.start}"
    if country in trip.avoid:
        return f"{country} is to be avoided"
    if country in visited:
        return f"{country} was visited already"
    if visited and frozenset((visited[-1], country)) not in BORDERS:
        return f"{country} does not border {visited[-1]}"
    if _plain(stop.capital) not in CAPITALS[country]:
        return f"{stop.capital} is not the capital of {country}"
    return None


def done(steps: list[Stop], trip: Trip) -> bool:
    return len(steps) == trip.stops


def _can_finish(route: list[str], trip: Trip) -> bool:
    """Return whether a route can be extended to the trip's number of stops."""
    if len(route) == trip.stops:
        return True
    return any(
        _can_finish([*route, country], trip)
        for country in CAPITALS
        if frozenset((route[-1], country)) in BORDERS and country not in route + trip.avoid
    )


def draw(rng: Random) -> Trip:
    """Return a random trip for which a valid tour exists."""
    while True:
        start, *avoid = rng.sample(ON_REQUEST, 3)
        trip = Trip(start=start, stops=rng.randint(8, 10), avoid=sorted(avoid))
        if _can_finish([start], trip):
            return trip


task = Task(INSTRUCTION, input=Trip, step=Stop, check=check, done=done, name="tour")
