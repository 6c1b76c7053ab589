"""Squall's quick reader of the IDL agrees with thriftpy2's parser."""

from inspect import isclass
from pathlib import Path

import thriftpy2
from thriftpy2.thrift import TException, TPayload

from squall.thrift import idl


def described(thing):
    """All that thriftpy2's clients, servers and protocols read from a definition."""
    if isinstance(thing, tuple):
        return [each.__name__ if isclass(each) else described(each) for each in thing]
    if not isclass(thing):
        return thing
    if issubclass(thing, TPayload):
        fields = {number: described(each) for number, each in thing.thrift_spec.items()}
        by_position = vars(thing(*range(len(fields))))
        is_oneway = getattr(thing, "oneway", None)
        return fields, by_position, vars(thing()), issubclass(thing, TException), is_oneway
    members = [each for each in dir(thing) if each[0] != "_" or each == "_VALUES_TO_NAMES"]
    return {each: described(getattr(thing, each)) for each in members}


def definitions(module):
    return {name: described(each) for name, each in vars(module).items() if isclass(each)}


def test_every_definition_is_as_thriftpy2_makes_it():
    expected = definitions(thriftpy2.load(Path(idl.__file__).with_name("storm.thrift")))
    assert len(expected) > 70
    assert definitions(idl.storm) == expected
