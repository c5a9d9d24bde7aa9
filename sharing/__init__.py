"""How each device plugin spells a share of a card. Plain Python: no Django, no I/O."""
