"""A task: choose a word for each page of a child's alphabet book.

The check has lists of the valid words, which the prompt does not show. The lists are model-written.
They are long, but a rare correct word can still be refused.
"""

import re
from collections import Counter
from random import Random

from pydantic import BaseModel

from aot_chain import Task

INSTRUCTION = (
    "Choose the words for a child's alphabet book. Each page has a letter and a topic. For each "
    "page in order, give an everyday word of that topic that starts with that letter. "
    "For the letter Z and the topic animal, the word could be zebra."
)
WORDS = {
    "animal": """
        aardvark albatross alligator alpaca anaconda ant anteater antelope ape armadillo baboon
        badger bat bear beaver bee beetle bird bison boar bobcat buffalo bull bunny butterfly calf
        camel canary caribou cat caterpillar chameleon cheetah chick chicken chimp chimpanzee
        chinchilla chipmunk clam cobra cockroach cod cougar cow coyote crab crane cricket crocodile
        crow deer dingo dinosaur dodo dog dolphin donkey dormouse dove dragonfly duck duckling eagle
        earthworm echidna eel egret elephant elk emu falcon fawn ferret finch firefly fish flamingo
        flea fly foal fox frog gazelle gecko gerbil gibbon giraffe gnu goat goldfish goose gopher
        gorilla grasshopper grizzly guinea_pig gull hamster hare hawk hedgehog hen heron hippo
        hippopotamus hog hornet horse hound hummingbird hyena ibex ibis iguana impala insect jackal
        jaguar jay jellyfish kangaroo kingfisher kitten kiwi koala ladybird ladybug lamb lark
        lemming lemur leopard lion lizard llama lobster lynx macaw magpie mammoth manatee meerkat
        mink mole mongoose monkey moose mosquito moth mouse mule narwhal newt nightingale ocelot
        octopus opossum orangutan orca ostrich otter owl ox oyster panda panther parrot peacock
        pelican penguin pig pigeon platypus polar_bear pony porcupine possum puffin puma puppy
        python quail rabbit raccoon ram rat rattlesnake raven reindeer rhino rhinoceros robin
        rooster salamander salmon scorpion seagull seahorse seal shark sheep shrimp skunk sloth slug
        snail snake sparrow spider squid squirrel starfish stork swan tapir tarantula termite tiger
        toad tortoise toucan trout tuna turkey turtle viper vole vulture wallaby walrus warthog wasp
        weasel whale wolf wolverine wombat woodpecker worm wren yak zebra
    """,
    "fruit": """
        acai apple apricot avocado banana berry bilberry blackberry blackcurrant blueberry
        boysenberry breadfruit cantaloupe cherry citron clementine coconut cranberry currant damson
        date dragon_fruit durian elderberry fig gooseberry grape grapefruit greengage guava honeydew
        huckleberry jackfruit kiwi kumquat lemon lime lingonberry loganberry longan loquat lychee
        mandarin mango mangosteen melon mulberry nectarine olive orange papaya passion_fruit pawpaw
        peach pear persimmon pineapple plantain plum pomegranate pomelo prune quince raisin rambutan
        raspberry redcurrant satsuma star_fruit strawberry tamarind tangerine tomato watermelon
    """,
    "vegetable": """
        artichoke arugula asparagus aubergine bean beet beetroot bell_pepper bok_choy broccoli
        brussels_sprout butternut_squash cabbage capsicum carrot cassava cauliflower celeriac celery
        chard chickpea chicory chili chive collard corn courgette cress cucumber daikon edamame
        eggplant endive fennel garlic ginger green_bean kale kohlrabi leek lentil lettuce lima_bean
        marrow mushroom okra onion parsley parsnip pea pepper potato pumpkin radicchio radish
        rhubarb rocket romaine rutabaga scallion shallot soybean spinach sprout squash swede
        sweetcorn sweet_potato taro tomato turnip watercress yam zucchini
    """,
    "colour": """
        amber apricot aqua aquamarine auburn azure beige black blond blue bronze brown burgundy
        carmine cerise cerulean charcoal chartreuse cherry chestnut chocolate cobalt copper coral
        cream crimson cyan ebony emerald fuchsia gold golden gray green grey indigo ivory jade khaki
        lavender lemon lilac lime magenta mahogany maroon mauve mint mustard navy ochre olive orange
        peach pearl periwinkle pink plum puce purple red rose ruby russet rust saffron sage salmon
        sand sapphire scarlet sepia sienna silver sky_blue slate tan tangerine taupe teal terracotta
        turquoise vermilion violet white yellow
    """,
    "body part": """
        abdomen ankle appendix arm armpit artery back backbone beard belly belly_button bicep
        bladder blood bone bottom brain breast brow buttock calf cheek chest chin collarbone ear
        earlobe elbow eye eyeball eyebrow eyelash eyelid face feet femur finger fingernail fist foot
        forearm forehead gum gut hair hamstring hand head heart heel hip intestine iris jaw joint
        kidney knee kneecap knuckle larynx leg ligament limb lip liver lung molar mouth muscle nail
        nape navel neck nerve nose nostril palm pancreas pelvis pinky pupil rib scalp shin shoulder
        skeleton skin skull sole spine spleen stomach teeth temple tendon thigh throat thumb toe
        toenail tongue tonsil tooth torso trunk tummy vein waist wrist
    """,
    "clothing": """
        anorak apron bandana bathrobe beanie belt beret bib bikini blazer blouse bonnet boot bow_tie
        boxer bra brief camisole cap cape cardigan cloak clog coat corset costume diaper dress
        dungaree fedora fleece flip-flop frock glove gown hat headband heel helmet hijab hood hoodie
        jacket jeans jersey jumper jumpsuit kilt kimono legging leotard loafer mitten moccasin
        nightgown overall overcoat pajamas pants parka petticoat polo poncho pullover pyjamas
        raincoat robe romper sandal sari sarong scarf shawl shirt shoe shorts skirt slacks slipper
        sneaker sock stocking suit sweater sweatpants sweatshirt swimsuit tank_top tie tights top
        top_hat tracksuit trainer trench_coat trousers trunks t-shirt tunic turban turtleneck tutu
        tuxedo underwear uniform veil vest waistcoat wetsuit
    """,
    "sport": """
        archery athletics badminton baseball basketball biathlon billiards bobsleigh bowling boxing
        canoeing cheerleading chess climbing cricket croquet cross-country curling cycling dancing
        darts diving dodgeball fencing field_hockey figure_skating fishing football frisbee golf
        gymnastics handball high_jump hiking hockey horse_racing horse_riding hurdles hurling
        ice_hockey ice_skating javelin jogging judo karate kayaking lacrosse long_jump marathon
        netball paddleboarding pickleball ping_pong pole_vault polo pool racing racquetball rafting
        riding rock_climbing rounders rowing rugby running sailing shooting skateboarding skating
        skiing snooker snowboarding soccer softball sprinting squash sumo surfing swimming
        table_tennis taekwondo tennis track track_and_field trampolining triathlon volleyball
        water_polo weightlifting windsurfing wrestling
    """,
    "musical instrument": """
        accordion bagpipe balalaika banjo bass bass_drum bass_guitar bassoon bell bongo bugle
        castanet celesta cello chime clarinet clavichord conga cornet cowbell cymbal didgeridoo
        double_bass drum dulcimer fiddle fife flugelhorn flute french_horn glockenspiel gong guitar
        handbell harmonica harmonium harp harpsichord horn kazoo keyboard lute lyre mandolin maraca
        marimba melodica oboe ocarina organ panpipe piano piccolo pipe recorder sax saxophone sitar
        snare_drum sousaphone steel_drum synthesizer tabla tambourine theremin timpani triangle
        trombone trumpet tuba ukulele vibraphone viola violin whistle xylophone zither
    """,
}


class Book(BaseModel):
    pages: dict[str, str]


class Page(BaseModel):
    letter: str
    word: str


def _plain(word: str) -> str:
    """Return a word in lower case, without spaces, underscores or hyphens."""
    return re.sub(r"[\s_-]", "", word.lower())


def _belongs(word: str, topic: str) -> bool:
    """Return whether a word from `_plain` is in a topic's list, or is a plural of one that is."""
    singulars = {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}
    return any(_plain(known) in singulars for known in WORDS[topic].split())


def check(steps: list[Page], book: Book) -> str | None:
    if len(steps) > len(book.pages):
        return f"the book has only {len(book.pages)} pages"
    page = steps[-1]
    letter, topic = list(book.pages.items())[len(steps) - 1]
    if page.letter.upper() != letter:
        return f"the next page is {letter}"
    if not _plain(page.word).startswith(letter.lower()):
        return f"{page.word} does not start with {letter}"
    if not _belongs(_plain(page.word), topic):
        return f"{page.word} is not a well-known {topic}"
    return None


def done(steps: list[Page], book: Book) -> bool:
    return len(steps) == len(book.pages)


def draw(rng: Random) -> Book:
    """Return a random book. Each page's topic has at least five words with the page's letter."""
    topics: dict[str, list[str]] = {}
    for topic, words in WORDS.items():
        for letter, count in Counter(word[0].upper() for word in words.split()).items():
            if count >= 5:
                topics.setdefault(letter, []).append(topic)
    letters = sorted(rng.sample(sorted(topics), rng.randint(8, 10)))
    return Book(pages={letter: rng.choice(topics[letter]) for letter in letters})


task = Task(INSTRUCTION, input=Book, step=Page, check=check, done=done, name="alphabet")
