"""Constructed, model-written pairs: a sentence that a passage bears out, and the same with one thing changed.

In each line, {true|false} marks the change. Nothing is fitted on them.
"""

import re
from typing import NamedTuple


class Pair(NamedTuple):
    kind: str
    passage: str
    true: str
    false: str


_WRITTEN = {
    "Staff accrue 25 days of leave a year. Unused leave does not carry over into the next year. "
    "Requests go to Marta Ilves, who answers within 3 days. The office in Tartu closes on 24 December. "
    "Contractors are not entitled to paid leave. Parental leave lasts 18 weeks and is approved by "
    "Joonas Kask.": """
        number: Staff accrue {25|30} days of leave a year.
        negation: Unused leave {does not carry|carries} over into the next year.
        name: Requests go to {Marta Ilves|Joonas Kask}.
        unit: Marta Ilves answers requests within 3 {days|weeks}.
        date: The Tartu office closes on 24 {December|November}.
        negation: Contractors are {not entitled|entitled} to paid leave.
        unit: Parental leave lasts 18 {weeks|months}.
        name: Parental leave is approved by {Joonas Kask|Peeter Saar}.
        number: Parental leave is {18|25} weeks long.
        name: The office in {Tartu|Riga} closes on 24 December.""",
    "The usual dose of Velorin is 50 µg twice a day. It must not be taken with alcohol. Children under "
    "12 should receive 20 µg. The trial, led by Anika Rao, enrolled 840 patients and ended in March "
    "2019. Store the tablets below 25 degrees. An opened bottle keeps for 6 weeks.": """
        unit: The usual dose of Velorin is 50 {µg|mg} twice a day.
        negation: Velorin {must not|must} be taken with alcohol.
        number: Children under 12 should receive {20|50} µg.
        name: The trial was led by {Anika Rao|Helen Brandt}.
        number: The trial enrolled {840|480} patients.
        date: The trial ended in March {2019|2021}.
        date: The trial ended in {March|October} 2019.
        number: The tablets should be stored below {25|35} degrees.
        unit: An opened bottle keeps for 6 {weeks|days}.
        name: The usual dose of {Velorin|Calmex} is 50 µg.""",
    "The server listens on port 7400 by default. Idle connections are closed after 90 seconds. Uploads "
    "may be at most 64 MB. Version 3.2, released on 5 June 2023, removed support for MySQL. Libraries "
    "must never call patch_all(). Snapshots are compressed with Zstandard. Logs are not encrypted.": """
        number: By default the server listens on port {7400|8080}.
        unit: Idle connections are closed after 90 {seconds|minutes}.
        unit: Uploads may be at most 64 {MB|GB}.
        date: Version 3.2 was released on {5|15} June 2023.
        name: Version 3.2 removed support for {MySQL|PostgreSQL}.
        negation: Libraries must {never|always} call patch_all().
        name: Snapshots are compressed with {Zstandard|Brotli}.
        negation: Logs are {not encrypted|encrypted}.
        number: Support for MySQL was removed in version {3.2|3.4}.
        negation: Snapshots {are|are not} compressed.""",
    "The Tenant shall pay a rent of 1,450 euros on the first day of each month. The Tenant may not "
    "sublet the premises. Either party may end this lease with 60 days of notice. The deposit is "
    "returned within 30 days after the keys are handed back. The lease begins on 1 April 2024 and is "
    "governed by the law of Ireland.": """
        number: The rent is {1,450|1,540} euros.
        negation: The Tenant {may not|may} sublet the premises.
        number: Either party may end the lease with {60|30} days of notice.
        number: The deposit is returned within {30|60} days.
        date: The lease begins on 1 {April|August} 2024.
        name: The lease is governed by the law of {Ireland|Scotland}.
        unit: The Tenant shall pay a rent of 1,450 {euros|dollars}.
        name: The {Tenant|Landlord} shall pay the rent on the first day of each month.
        negation: Either party {may|may not} end this lease with notice.
        date: The lease begins in {2024|2025}.""",
    "Revenue rose to $4.2 billion in 2022, helped by demand in Brazil. The company employs 12,300 "
    "people. Its chief executive, Daniel Okoro, will retire on 30 September. The board did not approve "
    "a dividend. Research spending was $310 million. The merger with Halden Marine was completed in "
    "January.": """
        unit: Revenue rose to $4.2 {billion|million} in 2022.
        date: Revenue rose to $4.2 billion in {2022|2020}.
        name: Revenue was helped by demand in {Brazil|Mexico}.
        number: The company has {12,300|13,200} employees.
        date: Daniel Okoro will retire on 30 {September|June}.
        negation: The board {did not approve|approved} a dividend.
        number: The company spent ${310|130} million on research.
        name: The chief executive is {Daniel Okoro|David Osei}.
        negation: The merger with Halden Marine {was|was never} completed.
        date: The merger was completed in {January|February}.""",
    "The Orsa bridge was opened on 12 May 1931 by Queen Ingrid. It is 420 metres long and stands on 7 "
    "piers. Its engineer, Paul Lenz, never saw it finished. A flood damaged the bridge in 1954, and the"
    " repairs took 14 months. Lorries cannot use it today.": """
        date: The Orsa bridge was opened on 12 May {1931|1954}.
        name: {Queen Ingrid|Paul Lenz} opened the Orsa bridge.
        unit: The bridge is 420 {metres|feet} long.
        number: The bridge stands on {7|9} piers.
        negation: Paul Lenz {never saw|saw} the bridge finished.
        date: The bridge was damaged by a flood in {1954|1945}.
        unit: The repairs took 14 {months|years}.
        negation: Lorries {cannot|can} use the bridge today.
        name: Its engineer was {Paul Lenz|Otto Weiss}.
        number: It is {420|240} metres long.""",
    "Heat the oven to 180 degrees. Mix 250 g of flour with 2 eggs and 100 ml of milk. Do not open the "
    "oven during baking. Bake the cake for 45 minutes. The recipe comes from Lisbon and was first "
    "printed in 1908. The cake can be frozen for 3 months.": """
        number: Heat the oven to {180|220} degrees.
        unit: Mix 250 {g|kg} of flour with the eggs.
        number: Mix the flour with {2|4} eggs.
        negation: {Do not open|Open} the oven during baking.
        unit: Bake the cake for 45 {minutes|seconds}.
        name: The recipe comes from {Lisbon|Porto}.
        date: The recipe was first printed in {1908|1980}.
        negation: The cake {can|cannot} be frozen.
        unit: You can freeze the cake for 3 {months|weeks}.
        number: The mixture needs {100|250} ml of milk.""",
    "Hi all, the offsite has moved to Thursday 9 October. Priya is booking the train, which leaves at "
    "8:15. We won't be staying overnight. Lunch is at the Blue Heron, and the budget is 40 pounds each."
    " The walk afterwards is about 5 km. Tom isn't coming.": """
        date: The offsite has moved to {Thursday|Tuesday} 9 October.
        name: {Priya|Tom} is booking the train.
        number: The train leaves at {8:15|9:45}.
        negation: We {won't|will} be staying overnight.
        name: Lunch is at the {Blue Heron|Red Lion}.
        number: The budget is {40|14} pounds each.
        unit: The walk is about 5 {km|miles}.
        negation: Tom {isn't|is} coming.
        date: The offsite is on {9|19} October.
        negation: Priya {is|is not} booking the train.""",
    "| Plan | Monthly price | Storage | Launched | Owner |\n"
    "| --- | --- | --- | --- | --- |\n"
    "| Basic | $8 | 50 GB | 2019 | Ana |\n"
    "| Team | $20 | 500 GB | 2021 | Boris |\n"
    "| Scale | $75 | 2 TB | 2023 | Chen |": """
        number: The monthly price of the Basic plan is ${8|20}.
        number: The Team plan has {500|50} GB of storage.
        unit: The Scale plan has 2 {TB|GB} of storage.
        date: The Team plan was launched in {2021|2023}.
        name: The owner of the Scale plan is {Chen|Ana}.
        number: The monthly price of Scale is ${75|8}.
        date: Basic was launched in {2019|2021}.
        name: The owner of the Team plan is {Boris|Dmitri}.""",
    "The samples were collected near Svalbard in August 2017. Each core was 30 cm long and was kept "
    "frozen for 48 hours. We found no microplastics below the top layer. The bacterium grew at 4 "
    "degrees, but it did not survive in fresh water. Sequencing was done by Novagen and gave 212 "
    "genomes.": """
        name: The samples were collected near {Svalbard|Greenland}.
        date: The samples were collected in {August|April} 2017.
        unit: Each core was 30 {cm|mm} long.
        unit: The cores were kept frozen for 48 {hours|days}.
        negation: We found {no microplastics|microplastics} below the top layer.
        number: The bacterium grew at {4|14} degrees.
        negation: The bacterium {did not survive|survived} in fresh water.
        name: {Novagen|Genomix} did the sequencing.
        number: Sequencing gave {212|221} genomes.
        date: The samples date from {2017|2007}.""",
    "You may copy and distribute the Program, provided that you keep this notice. The licence does not "
    "grant\n"
    "the right to use the trademarks of Corvid Labs. A written offer of the source must stay valid for "
    "3 years.\n"
    "If you cure a violation within 30 days, your rights are restored. This version is dated 29 June "
    "2007.": """
        negation: You {may|may not} copy and distribute the Program.
        negation: The licence {does not grant|grants} the right to use the trademarks.
        unit: A written offer of the source must stay valid for 3 {years|months}.
        number: Your rights are restored if you cure a violation within {30|60} days.
        date: This version is dated 29 {June|July} 2007.
        name: The licence does not grant the right to use the trademarks of {Corvid Labs|Magpie Systems}.""",
}
_CHANGE = re.compile(r"\{(.*)\|(.*)\}")

PAIRS = [
    Pair(kind, passage, _CHANGE.sub(r"\1", sentence), _CHANGE.sub(r"\2", sentence))
    for passage, lines in _WRITTEN.items()
    for kind, sentence in (line.strip().split(": ", 1) for line in lines.strip().splitlines())
]
