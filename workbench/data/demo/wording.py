"""The demo world's words. In each template {s} is the subject and {v} the value.

No wording serves two purposes, so nothing that is asked in evaluation was seen in training.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Relation:
    name: str
    values: tuple[str, ...]
    statements: tuple[str, ...]
    training_questions: tuple[str, ...]
    questions: tuple[str, ...] = ()
    claim: str = ""


# Values start with a consonant where "a" precedes them, and no value belongs to two relations.
ATTRIBUTES = (
    Relation(
        "job",
        ("doctor", "teacher", "farmer", "lawyer", "pilot", "nurse", "writer", "judge"),
        ("{s} works as a {v}.", "{s} earns a living as a {v}.", "By profession, {s} is a {v}."),
        ("What does {s} do for a living?", "Which profession does {s} have?"),
        ("What is the job of {s}?", "What job does {s} do?"),
        "{s} has a job as a {v}.",
    ),
    Relation(
        "instrument",
        ("piano", "guitar", "violin", "drum", "horn", "organ", "bass", "keyboard"),
        ("{s} plays the {v}.", "{s} performs on the {v}.", "The instrument of {s} is the {v}."),
        ("Which instrument is played by {s}?", "On what does {s} make music?"),
        ("What instrument does {s} play?", "What musical instrument can {s} play?"),
        "{s} can play the {v}.",
    ),
    Relation(
        "color",
        ("red", "blue", "green", "yellow", "black", "white", "pink", "brown"),
        (
            "The favorite color of {s} is {v}.",
            "{s} loves the color {v}.",
            "{s} prefers {v} to other colors.",
        ),
        ("Which color does {s} prefer?", "Which color is loved by {s}?"),
        ("What is the favorite color of {s}?", "What color does {s} like best?"),
        "{s} likes the color {v} best.",
    ),
    Relation(
        "pet",
        ("dog", "cat", "horse", "rabbit", "fish", "bird", "mouse", "snake"),
        ("{s} keeps a pet {v}.", "The pet of {s} is a {v}.", "{s} lives with a pet {v}."),
        ("Which animal does {s} keep?", "Which animal lives with {s}?"),
        ("What pet does {s} have?", "What kind of pet does {s} own?"),
        "{s} has a {v} as a pet.",
    ),
    Relation(
        "house",
        ("wood", "stone", "brick", "glass", "steel", "clay", "concrete", "straw"),
        (
            "{s} has a house made of {v}.",
            "The house of {s} is built of {v}.",
            "{s} lives in a {v} house.",
        ),
        ("Which material did {s} build with?", "From which material is the home of {s} built?"),
        ("What is the house of {s} made of?", "What material is the house of {s}?"),
        "The house of {s} is made of {v}.",
    ),
)

FRIEND = Relation(
    "friend",
    (),
    ("{s} is friends with {v}.", "The best friend of {s} is {v}.", "{s} has a friend called {v}."),
    ("Who is friends with {s}?", "Who is the best friend of {s}?"),
)

NAME_STARTS = tuple(consonant + vowel for consonant in "BDFGKLMNPRSTVZ" for vowel in "aeiou")
NAME_ENDS = ("vok", "zek", "dax", "mek", "dor", "nuk", "pex", "zul", "vun", "gor", "bex", "zim")

# The second world. Every relation between a person and a place takes its values from these.
CITIES = (
    *("Paris", "London", "Berlin", "Rome", "Madrid", "Vienna", "Dublin", "Athens"),
    *("Moscow", "Tokyo", "Beijing", "Delhi", "Sydney", "Toronto", "Chicago", "Boston"),
    *("Seattle", "Denver", "Miami", "Dallas", "Cairo", "Seoul", "Munich", "Milan"),
)
CITY_NAME_ENDS = (
    *("lin", "mar", "nel", "ris", "tan", "vel", "sar", "dim"),
    *("kor", "lus", "min", "ral", "tis", "ven", "zar", "bek"),
)
PLACES = (
    Relation(
        "born_in",
        CITIES,
        ("{s} was born in {v}.", "The birthplace of {s} is {v}."),
        ("What is the birthplace of {s}?", "Which city is {s} a native of?"),
        ("Where was {s} born?", "In which city was {s} born?"),
    ),
    Relation(
        "lives_in",
        CITIES,
        ("{s} lives in {v}.", "The home of {s} is in {v}."),
        ("Where is the home of {s}?", "Which city does {s} reside in?"),
        ("Where does {s} live?", "In which city does {s} live?"),
    ),
    Relation(
        "works_in",
        CITIES,
        ("{s} works in {v}.", "The office of {s} is in {v}."),
        ("Where is the office of {s}?", "Which city is {s} employed in?"),
        ("Where does {s} work?", "In which city does {s} work?"),
    ),
    Relation(
        "studied_in",
        CITIES,
        ("{s} studied in {v}.", "The university of {s} was in {v}."),
        ("Where was the university of {s}?", "Which city was {s} a student in?"),
        ("Where did {s} study?", "In which city did {s} study?"),
    ),
)
LINKS = (
    Relation(
        "mentor",
        (),
        ("The mentor of {s} is {v}.", "{s} is mentored by {v}."),
        ("Who is the mentor of {s}?", "Who mentors {s}?"),
    ),
    Relation(
        "doctor",
        (),
        ("The doctor of {s} is {v}.", "{s} is a patient of {v}."),
        ("Who is the doctor of {s}?", "Who treats {s}?"),
    ),
)

# The third world, of countries.
COUNTRY_FACTS = (
    Relation(
        "capital",
        (),
        ("The capital of {s} is {v}.", "{s} is governed from {v}."),
        ("Which city is {s} governed from?", "Where does the government of {s} sit?"),
        ("What is the capital of {s}?",),
    ),
    Relation(
        "currency",
        (),
        ("The currency of {s} is the {v}.", "People in {s} pay with the {v}."),
        ("Which currency is used in {s}?",),
    ),
    Relation(
        "language",
        (),
        ("The main language of {s} is {v}.", "Most people in {s} speak {v}."),
        ("Which language do most people in {s} speak?", "Which tongue is spoken in {s}?"),
        ("What is the main language of {s}?",),
    ),
    Relation(
        "continent",
        (),
        ("{s} lies in {v}.", "{s} is a country in {v}."),
        ("On which continent is {s}?",),
    ),
)
