"""Storing the files in a pattern's action, so that the manager records and sends only references."""

from dataclasses import replace
from typing import Any

from ..._file_store import FileStore
from ..._files import described, dumped_file
from ..._messages import ChatMessage
from ..._patterns.actions import Call, Finish, Speak, Steps


async def with_files_kept(action: Any, files: FileStore) -> Any:
    """Also takes one of the steps of `Steps`."""
    match action:
        case Speak(messages=[*messages]) if any(getattr(each, "files", ()) for each in messages):
            return replace(action, messages=await files.with_references(messages))
        case Call():
            return replace(action, arguments=await _in_json(dict(action.arguments), files))
        case Steps():
            return replace(
                action, start={key: await with_files_kept(each, files) for key, each in action.start.items()}
            )
        case Finish(result=ChatMessage(files=[_, *_])):
            return replace(action, result=(await files.with_references([action.result]))[0])
        case Finish(result=[*results]) if all(isinstance(each, ChatMessage) for each in results):
            if any(each.files for each in results):
                return replace(action, result=await files.with_references(results))
    return action


async def _in_json(value: Any, files: FileStore) -> Any:
    if isinstance(value, list):
        return [await _in_json(each, files) for each in value]
    if not isinstance(value, dict):
        return value
    if file := dumped_file(value):
        return described(await files.keep(file))
    return {key: await _in_json(each, files) for key, each in value.items()}
