"""Which model serves each role of a run, and whether it can be reached and paid for."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from optimizer.core.errors import UsageError
from optimizer.core.profile import Profile
from optimizer.engine.gateway import require_model
from optimizer.engine.models import Models, discovery, is_embedded, names
from optimizer.engine.models.routing import chosen_model, providers, qualified, replacement
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.runs.loading import named_models
from optimizer.engine.scoring.costs import measure

_ANY = "/*"
"""After a provider, it stands for the program's own models there, which are known only once it runs."""


def settled(options: Options) -> Options:
    """Every model is named in full, with who serves it."""
    provider = ",".join(providers(options.provider)) or None

    def in_full(text: str | None) -> str | None:
        return str(replacement(text, provider)) or None

    return replace(
        options,
        provider=provider,
        model=in_full(chosen_model(options.model, provider)),
        move_to=in_full(options.move_to),
        against_model=in_full(options.against_model),
        reflection_model=qualified(options.reflection_model, provider),
        judge_model=qualified(options.judge_model, provider),
        embedding_model=qualified(options.embedding_model, provider),
    )


def keeps_own_models(options: Options) -> bool:
    """Whether no one model serves the program."""
    return bool(options.provider or options.model) and not replacement(options.model).every


def agent(source: Source, options: Options) -> str:
    require_model(
        source.imports, source.access, [options.provider, *named(source, options)], source.files.values()
    )
    if keeps_own_models(options):
        own = [provider + _ANY for provider in providers(options.provider)]
        return ",".join(filter(None, [options.model, *own]))
    return options.model or next(iter(named_models(source)), "local")


def assign(source: Source, options: Options, *, rewrites: bool = False) -> dict[str, str]:
    """A program that keeps its own models has no reflector yet, unless one was named."""
    serving = agent(source, options)
    if options.move_to == serving:
        raise UsageError(
            f"The baseline runs on {serving} already. Name its model with --model, or --minimize."
        )
    by_default = None if keeps_own_models(options) else serving
    roles = {
        "agent": serving,
        "reflector": (options.reflection_model or by_default) if rewrites else None,
        "judge": options.judge_model or (None if rewrites else options.reflection_model),
        "moved": options.move_to,
        "embeddings": options.embedding_model,
    }
    return {role: name for role, name in roles.items() if name}


def named(source: Source, options: Options) -> list[str | None]:
    return [options.model, *named_models(source), options.move_to, options.against_model]


def models_in(roles: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(entry.rpartition("=")[2] for role in roles for entry in role.split(",")))


def agent_profile(models: Models, roles: Mapping[str, str]) -> Profile:
    name = models_in([roles["agent"]])[-1]
    return discovery.guess(name, names.provider(name)) if name.endswith(_ANY) else models.describe(name)


def check(models: Models, wanted: Iterable[str], options: Options) -> None:
    # Endpoints first: a wrong key should not be found out after a download.
    for name in sorted(wanted, key=is_embedded):
        if name.endswith(_ANY):
            names.provider(name).address()
            continue
        if options.max_cost is not None:
            models[name].require_price()
        models.check(name)


def check_prices(models: Models, source: Source, options: Options, baseline: str) -> None:
    """A saving in dollars needs the price of every model that either side may call."""
    if measure(options) != "cost":
        return
    known = models_in(filter(None, (baseline, options.move_to, *filter(names.is_qualified, choices(source)))))
    for name in known:
        if not name.endswith(_ANY):
            models[name].require_price(cost_objective(options))
    if keeps_own_models(options):
        return
    price = models[baseline].price
    if price is None or not price.cost(1, 1):
        raise UsageError(
            f"{cost_objective(options)} needs a price, and the baseline's model, {baseline}, has none. Name "
            f"the program's own provider with --provider, pass --price '{baseline}=IN,OUT', or save "
            "something else with --minimize tokens or --minimize time."
        )


def cost_objective(options: Options) -> str:
    return "--minimize cost" if options.minimize else "--move-to"


def choices(source: Source) -> list[str]:
    return [choice for target in source.targets for choice in target.choices if isinstance(choice, str)]
