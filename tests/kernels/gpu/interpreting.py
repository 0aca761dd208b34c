"""Spares Triton's interpreter the work that changes no result, which is about a third of its time."""

from dataclasses import replace


def skip_idle_work(monkeypatch):
    from triton.runtime import interpreter

    # It looks for an overflow in each integer sum and product, and drops the answer unless it is debugging.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))

    # It patches the language again at each call of a function, though that lasts until the launch ends.
    launch, patch, patched = interpreter.GridExecutor.__call__, interpreter._patch_lang, {}

    def fresh_launch(*args, **options):
        patched.clear()
        launch(*args, **options)

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", fresh_launch)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
