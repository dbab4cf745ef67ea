from fastapi import FastAPI


def add_routes(app: FastAPI, prefix: str) -> None:
    pass
